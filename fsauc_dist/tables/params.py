"""The constants that steer the training of tables, with their units and reasons.

A *nat* is a unit of log-likelihood. Ridges are precisions, in nats for each squared unit of
log-odds. The *size* of some rows is Σ|gradient|, which is about twice the rarer class.
"""

# Limits on memory
SHARD_VALUES = 64_000_000  # in all the shards, at two to four bytes each
LEAST_SHARD_ROWS, MOST_SHARD_ROWS = 20_000, 8_000_000
SHARD_LEVELS = 50_000  # in a column of the shards. The streams learn the rarer ones.
MOST_LEVELS = 2**22  # in all the columns together
MOST_CELLS = 2**22  # in the crosses that keep only some slices, unless `max_cells` is larger
BLOCK_VALUES = 2**24  # that a stream holds and shuffles at a time

# Ridges
FIRST_RIDGE = 3.0  # A weight of about ±0.6, until the rows say otherwise
LEAST_RIDGE, MOST_RIDGE = 0.1, 1e7
MOST_FIRST_RIDGE = 1000.0  # in the streams. The shards are too small to justify more.
RIDGE_SPREAD = 3.0  # The factor, as a power of e, by which the shards' ridge may well be wrong
RIDGE_FALL, RIDGE_RISE = 3.0, 2.0  # The most, as factors, for a table of levels in one stage
SAFE_RIDGE = 10.0  # A column's own table may fall this far at once.
RIDGE_CELLS = 20_000  # from which the streams choose a table's ridge
LINE_RIDGE = 10.0  # at first, of a curve's straight line
POOLED = 0.1  # parameters by which each other curve speaks for the ridge that they would share
MACKAY_TURNS = 4  # of that rule, between two fits
INERTIA = 0.5  # parameters that speak for the ridge as it was
USUAL_CELLS = 3.0  # that speak for the dispersion of all the tables, beside a rung's own
OUTSTANDING = 30.0  # The χ² beyond which a parameter is not held to its rung's ridge

# Stages
MOST_STREAMS = 64  # in a stage
LEAST_STAGES = 10  # Once stages stop doubling, none has more than this share of the rows.
LONG_LIST = 100  # tokens. L-BFGS is too slow to learn from such lists, so the streams do.
KNOWN_CELL = 30.0  # The Hessian, in the shards, from which the streams start at a cell's weight

# Draws for the search
DRAW_RATE = 2.0  # rows for each unit of size
CELLS_IN_A_DRAW = 16  # at least, so that a chain does not follow one cell's quirks
CELL_DRAW_ROWS = 100_000  # for one chain, at most
MORE_DRAWN_ROWS = 100_000  # on top of that rate, so that small data is taken nearly whole

# Rounds
ROUNDS = 4  # on the shards, or one fewer if the streams search. The first fits each column's table.
SMALL_SIZE = 30_000  # Below this size, rounds are cheap, so they have more chains and evaluations.
STERN_SIZE = 10_000  # Below this, a few rare rows can agree across the periods by luck.
RESTARTS = 3  # of a card, each without the columns that entered and left again
STREAMED_ROUNDS = 2
SEARCHED_RATIO = 8.0  # They run if the shards' gradients are so many times noisier than all rows'.
SEARCHED_VALUES, SEARCHED_SHARE = 2**26, 1 / 16  # Each reads this much of the data, if it is more.
TUNINGS = 3  # of the first round's ridges
EVALUATIONS, SMALL_EVALUATIONS = 4, 7  # of the loss, between two changes to the tables or ridges

# Chains
SEARCHES = 4  # tasks in a round on the shards, however many workers there are
LARGE_SIZE = (
    1_000_000  # From this size, data past the shards has the same chains in twice the tasks.
)
CHAINS, LONG_CHAINS = 8, (2, 4)  # in each on small data, and the range on larger data
TRIED_COLUMNS = 16  # at each link
TRIED_RIDGES: tuple[float, ...] = 1, 4, 16, 64, 256, 1024
RAISED_RIDGE = 2.0  # A factor, since a table is judged alone but fitted with others
FIRST_CUTS = 4, 8  # cells along a number that starts a chain
LEAST_CUTS, MOST_CUTS = 3, 24  # along one that joins it. Three sizes are tried.
ROWS_A_CELL = 30  # in a square of the finest size. With fewer, finer cuts win only by luck.
STRONG_CHANCE = 5.0  # A column's chance is the root of its worth. One below this is idle.
CHAIN_STEP = 0.7  # of a full Newton step
PAIRS, FEW_ROWS = 5, 50_000  # Few rows cannot support long chains, so a start gives more pairs.
CHAIN_SHARE, ROUND_SHARE = 0.03, 0.02  # of the best gain in each, which a proposal must reach
ROUND_TABLES = 48  # at most
SAME_CELLS = 0.02  # The share of its cells by which a table may differ from its twin

# Finishing
IDLE_SHARE = 0.003  # of a table's worth. Its least cells, up to this much, are dropped.
BULK = 1.5  # A slice costs this power of its cells. Knots share rows, which overstates their worth.
WIDEST_SEGMENT = 0.3  # of a curve's Hessian. With fewer knots, an update would hold it too stiffly.
SLOPE_SPREAD = 0.05  # How far a well-regularised fit's slope is expected to be from 1
UNLISTED_ROWS = 30  # with a level too rare to list, that say as much as the average row does

# Bars, in nats for each unit of size
ENOUGH = 2e-4  # Two steps of L-BFGS that gain less than this end a fit.
LEAST_GAIN, LEAST_DATED_GAIN = 8e-5, 2e-5  # of a cross. Periods are sterner folds than random ones.

# Updates
UPDATE_RIDGE = 10.0  # of the change to the intercept, and at most of that to a curve
SIZE_A_RIDGE = 2000  # Few rows cannot justify a large ridge, which would lose new rows for good.
DEAD_ROWS = 1.5  # A level or a slice is forgotten once its rows, as they decay, are fewer.
HARMLESS_DROP = 0.002  # of a linear model's AUC on the new rows
RATE_NOISE = 2.0  # The variance of the new rows' base rate, over that of independent rows

# Bars, in nats
UPDATE_GAIN = 4.0  # of a cross in an update, since each update is another chance to gain by luck
AN_AXIS = 6.0  # of each axis of a cross beyond its second
FIRST_CROSS = 8.0  # Unless some cross gains this, none is kept. Luck alone gives up to about 6.
LEAST_EVIDENCE = 5.0  # of a cross on the streams
A_KNOT = 0.02  # A knot that is worth less is replaced by a straight line.

# Straight lines. Variances are those of a direction among standardised numbers.
LEAST_VARIANCE = 1e-5  # Below this, the codes of the numbers are too coarse to follow it.
WEAK_VARIANCE = 0.5  # Above this, the curves find it by themselves.
MOST_WHITENED = 1000  # columns
COARSE_KNOTS = 8  # of the second curve, by which the streams correct a curve's broad shape

# Pairs of ids, which join for their curve over how common a cell is
MANY_LEVELS = 50  # from which a table has such a curve
ID_COLUMNS = 8  # of most worth, whose pairs are tried once
ID_CROSSES = 5  # They join only if the chains found so many such crosses, or one pair gains much.
ID_GAIN = 0.5  # nats that the curve must gain
ID_PAIR_RIDGE = 12.0  # of the cells themselves, at least
ID_SHRINKAGE = 10.0  # or this many times their mean Hessian, so that a false pair costs little
