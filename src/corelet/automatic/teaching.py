"""Turn a fitted machine into a lesson for a student."""

import numpy as np

from corelet import policy
from corelet.distil.lesson import Lesson, mixed_rows, most_rows, n_lesson_rows, scores_of
from corelet.model import Machine
from corelet.rows import Dataset, seeds
from corelet.tables.encoding import Layout
from corelet.training.settings import Settings


def lesson_from(teacher: Machine, data: Dataset, settings: Settings, layout: Layout) -> Lesson:
    """Its answers for a sample of the rows, and for mixtures of them."""
    seed = seeds.stream(settings.seed, "lesson")
    most = most_rows(
        data.sample(100, settings.memory / 8, seed).rows.collect().X, layout, settings.memory
    )
    rows = data.sample(min(policy.AUTO_ROWS, most), settings.memory / 8, seed).rows.collect()
    X = mixed_rows(rows.X, layout, n_lesson_rows(len(rows), most), np.random.default_rng(seed))
    return Lesson.of(X, scores_of(teacher, X), rows.weight, settings.problem.task)
