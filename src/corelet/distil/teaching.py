"""Start with students that are too large, and prune and train them by turns until they fit."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from corelet import policy
from corelet._progress import progress_bar
from corelet._types import Array
from corelet.distil.columns import Reader, Scaling, gains_of, readers_of, telling_words
from corelet.distil.lesson import Lesson
from corelet.distil.pruning import n_bytes_of, pruned
from corelet.distil.rounding import rounded
from corelet.distil.student import Student, first_student
from corelet.model import flash
from corelet.model.compact import Compact
from corelet.rows import seeds
from corelet.rows.threads import interleave
from corelet.tables.encoding import Layout


@dataclass(frozen=True)
class Budget:
    """About the bytes that a model's numbers may take, and by how many a model passes the limit."""

    n_bytes: float
    excess: Callable[[Compact], float]
    is_for_chip: bool


@dataclass(frozen=True)
class Course:
    """What the students learn from. The first ``n_real`` of the lesson's rows are real ones."""

    lesson: Lesson
    n_real: int
    layout: Layout
    scaling: Scaling
    seed: int


def teach(course: Course, budget: Budget) -> Compact:
    """The better of two students: a narrow one with many curves, and a wide one with few."""
    lesson, layout = course.lesson, course.layout
    text = np.flatnonzero(layout.roles == "text")[: 0 if budget.is_for_chip else None]
    real = slice(course.n_real)
    words = telling_words(lesson.X[real], lesson.targets[real], text, policy.STUDENT_WORDS)
    n_knots = int(np.clip(np.sqrt(budget.n_bytes) * policy.KNOTS_PER_ROOT, 8, 64))
    readers = readers_of(lesson.X, course.n_real, layout, course.scaling, n_knots, words)
    gains = gains_of(readers, lesson, np.random.default_rng(seeds.stream(course.seed, "gains")))
    results: dict[int, tuple[float, Compact]] = {}

    def run(number: int) -> Iterator[int]:
        rng = np.random.default_rng(seeds.stream(course.seed, "student", number))
        student = _oversized(readers, gains, course, budget, policy.STUDENTS[number], rng)
        for result in _rounds(student, course, budget, policy.STUDENTS[number], rng):
            if result is not None:
                results[number] = result
            yield 0

    with progress_bar(False) as progress:
        tasks = list(map(run, range(len(policy.STUDENTS))))
        interleave(tasks, lambda: progress("Teaching a small model", 0, None))
    teach.results = results
    return min((results[number] for number in sorted(results)), key=lambda result: result[0])[1]


def _most_points(budget: Budget) -> int:
    per_point = policy.FLASH_PER_POINT if budget.is_for_chip else 1
    return int(np.clip(budget.n_bytes / per_point, 4, policy.STUDENT_POINTS))


def _oversized(
    readers: list[Reader], gains: Array, course: Course, budget: Budget,
    plan: policy.Plan,
    rng: np.random.Generator,
) -> Student:
    n_heads, room = course.lesson.targets.shape[1], max(budget.n_bytes, 200)
    rank = int(np.clip(plan.rank * (room / 2000) ** plan.rank_growth, 2, policy.STUDENT_RANK))
    rank = min(rank, sum(reader.size > 1 for reader in readers) + plan.spare_rank)
    n_linear = n_heads if plan.is_additive and n_heads <= policy.STUDENT_ADDITIVE_HEADS else 0
    n_points = int(
        min(
            plan.points_share * room / (rank + n_heads),
            plan.most_points * np.sqrt(n_heads),
            1.5 * _most_points(budget),
        )
    )
    # Curves are handed out by their column's gain, which a further one is taken to get less of.
    offers = sorted(
        (-gain * policy.FURTHER_CURVE_GAIN**count, at, count)
        for at, (reader, gain) in enumerate(zip(readers, gains, strict=True))
        for count in range(
            min(
                reader.size - 1 - (len(reader.features) == 1 and reader.grid is not None),
                plan.most_curves,
            )
        )
                if gain * policy.FURTHER_CURVE_GAIN**count > policy.LEAST_STUDENT_GAIN
    )
    n_curves, left = np.zeros(len(readers), int), plan.tables_share * room
    for _, at, count in offers[: policy.STUDENT_CURVES]:
        if left > 0:
            size, is_number = min(readers[at].size, 32), readers[at].grid is not None
            costs = flash.table_bytes(size, count + np.arange(2), rank + n_linear, is_number)
            n_curves[at], left = count + 1, left - (costs[1] - costs[0])
    used = np.flatnonzero(n_curves)
    shape = rank, n_linear, max(n_points, 4)
    relevance = (gains[used] + 1e-4) ** plan.focus
    return first_student(
        [readers[at] for at in used], n_curves[used], relevance, shape, course.lesson, rng
    )


def _rounds(
    student: Student, course: Course, budget: Budget, plan: policy.Plan, rng: np.random.Generator
) -> Iterator[tuple[float, Compact] | None]:
    """Nothing after each round, and at the end the loss and the model."""
    lesson, width = course.lesson, len(course.layout.columns)
    n_steps = policy.STUDENT_LENGTH * (400 + 12 * np.sqrt(course.n_real))
    first, between, last = (max(int(share * n_steps), 8) for share in policy.STUDENT_STAGES)

    def excess(student: Student) -> float:
        return budget.excess(rounded(student, width, lesson.loss))

    student = student.trained(lesson, first, rng)[0]
    for left in range(policy.PRUNING_ROUNDS, 0, -1):
        yield None
        now = n_bytes_of(student)
        wanted = now * (max(now - max(excess(student), 0), 1) / now) ** min(1.5 / (left + 0.5), 1)
        most_points = _most_points(budget)
        most_points = int(
            max(len(student.places) - (len(student.places) - most_points) / left, most_points)
        )
        student = pruned(student, lesson, now - wanted, most_points, rng)
        student, loss = student.trained(
            lesson, between if left > 1 else last, rng, policy.STUDENT_PACE
        )

    def tune(student: Student, frozen: Collection[str]) -> Student:
        return student.trained(lesson, between // 4 + 8, rng, policy.ROUNDING_PACE, frozen)[0]

    while (over := budget.excess(machine := rounded(student, width, lesson.loss, tune))) > 0:
        smaller = pruned(student, lesson, 1.2 * over + 8, most_points, rng)
        if n_bytes_of(smaller) == n_bytes_of(student):
            break
        student, loss = smaller.trained(lesson, between, rng, policy.STUDENT_PACE)
        yield None
    teach.last = student
    yield _loss(machine, lesson), machine


def _loss(machine: Compact, lesson: Lesson) -> float:
    from corelet.kernels import Basis
    from corelet.lookup import steps

    rows = np.arange(0, len(lesson.weight), -(-len(lesson.weight) // policy.STOPPING_ROWS))
    scores = machine.scores(lesson.X[rows], Basis) / steps.score_unit(lesson.loss)
    return steps.mean_loss(
        lesson.loss, scores.astype(np.float32), lesson.targets, lesson.weight, rows
    )
