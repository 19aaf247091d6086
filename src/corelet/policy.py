"""Every threshold that decides what a fit does, with its reason.

Constants that only size a buffer or pace one algorithm stay beside that algorithm.
"""

# Which machine ----------------------------------------------------------------------------------

# Up to this many rows n_core="auto" trains the exact machine, which is then as quick.
EXACT_ROWS = 2000
# Where n_core="auto" stops at the latest, since a Hessian's cost is cubic in the points.
MAX_AUTO_POINTS = 4096
# Core points are chosen on a sample of at most this many rows: 50 for each of the most points.
PILOT_ROWS = 200_000

# Precision --------------------------------------------------------------------------------------

# Up to this many rows float64 costs no time worth saving.
DOUBLE_ROWS = 5000
# Outside this range of gamma times the squared spread, float32 rounds kernel values to 1 or
# distances to noise. Past this C, large coefficients magnify its rounding.
SINGLE_RANGE, SINGLE_C = (0.02, 1000), 1000
# Scores this close are computed again in float64, so that no class hangs on float32's rounding.
NEAR_TIE = 0.005
# Up to this many rows NumPy predicts alone: threads and compiled loops cost more to start.
SMALL_BATCH_ROWS = 1000

# Growing the core set ---------------------------------------------------------------------------

# Smaller core sets are rarely the last, so judging them would be wasted.
FIRST_AUTO_SIZE = 64
# So many held-out rows measure an error to a few tenths of a point.
MAX_HELD_OUT = 10_000
# The margin over which a held-out row turns from right to wrong; soft errors are less noisy.
SOFTNESS = 0.1
# A doubling pays if it cuts the held-out error by 0.3 points, or by a quarter.
LEAST_GAIN, LEAST_SHARE = 0.003, 0.25
# A doubling's cost grows with the size. The next is the last unless the gain keeps up.
GAIN_PER_POINT = 0.007 / 1024
# It is also the last if one more would pass this share of the rows, where exact solvers catch up.
MAX_POINT_SHARE = 0.2
# Below this size stages are cheap, so the last two doublings are judged together.
PATIENT_SIZE = 1024

# Warnings ---------------------------------------------------------------------------------------

# CSVRG has climbed once it is this share above its least, for good or for so many epochs. Its
# noise alone moves the hinge's objective by a few thousandths.
CLIMB, CLIMB_PATIENCE = 0.01, 10
# A model is better than a guess if it leads by this many standard errors.
GUESS_DEVIATIONS = 2
# A core set at its limit is still gaining if its last judged doubling gained this much.
STILL_GAINING = 0.01
# So many rows tell a model from a guess, at a few percent of a fit's time.
GUESS_ROWS = 1000
# Nearest neighbours among so many rows show whether there is anything that more points could learn.
NEIGHBOUR_ROWS = 8000
# Weights past this many times the typical one would draw every core point and mask all progress.
# They are capped while points are chosen, and the final solve is precise.
UNEVEN_WEIGHTS = 1000

# Tuning and calibration -------------------------------------------------------------------------

# Every setting is tried on the first core set, and the finalists on the second.
TUNING_SIZES = (256, 1024)
# Folds come from a sample this large, and are used until this many rows have been scored.
TUNING_ROWS, TUNING_SCORED_ROWS = 60_000, 5000
# Likewise for calibration, whose one number needs fewer.
CALIBRATION_ROWS, CALIBRATION_SCORED_ROWS = 50_000, 3000

# Condensing -------------------------------------------------------------------------------------

# Candidates are made from a sample this large, with this many real rows for each condensed one.
POOL_ROWS, POOL_PER_ROW = 150_000, 10
# Every learner scores every candidate on these rows, which bounds their number.
CONTEST_ROWS, CONTEST_SHARE = 4000, 0.2

# Files ------------------------------------------------------------------------------------------

# The rows that a command holds out for its summary: enough for an interval of half a point.
SUMMARY_SHARE, SUMMARY_ROWS = 0.2, 20_000
# Past this many rows the held-out ones are too small a share to be worth a second fit.
REFIT_ROWS = 400_000
# A column with this many times the typical spread decides every distance alone.
LOPSIDED = 1000
# Unless asked for, only this many of a column's commonest values get a feature.
AUTO_LEVELS = 200
# A column is of numbers if nearly all its cells parse, or most do and are too varied for codes.
NEARLY_ALL, MOST, FEW_LEVELS = 0.9, 0.5, 10
# Rows of this many bytes are pixels. Those share one scale, or a black rim would be blown up.
LEAST_PIXELS = 64
# A cell is far if its distance from the median is this many times the typical one: 27 deviations
# of a normal column. Far cells are left out of the scaling if they inflate it this many times.
FAR, INFLATION = 40, 3
# Scaled features stop here, where their squares still leave float64 some digits.
MAX_FEATURE = 1e6
# A column named as an ID is one if this share of its values differ. Under a name that could be a
# quantity's too, such as "index", nearly all must.
ID_SHARE, DOUBTFUL_ID_SHARE = 0.5, 0.95
# Zero-padded digits of this width are codes, such as postcodes, however many there are.
CODE_WIDTH = 5
# Overruling a presumed decimal mark or date order takes this many different cells, and this many
# for each that confirms it: one odd cell must not change its neighbours.
PROOF_CELLS, PROOF_RATIO = 3, 10
