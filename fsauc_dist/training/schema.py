"""The checkpoint format: each record's stored name, and those of its fields in their order.

Classes and their fields may be renamed freely. A change to these names needs a new version.
"""

from fsauc_dist.core.kernel import Iterate
from fsauc_dist.core.moments import DenseMoments, Moments
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.rows import Rows
from fsauc_dist.core.sample import Reservoir, Sample
from fsauc_dist.core.solver import StreamState
from fsauc_dist.core.table_solver import TableState
from fsauc_dist.core.term_sums import TermSums
from fsauc_dist.data.census import Census
from fsauc_dist.data.labels import Labels
from fsauc_dist.data.reader import Chunk
from fsauc_dist.data.row_sample import RowSample
from fsauc_dist.training.pilot import LinearStart, Pilot
from fsauc_dist.training.rungs import Rungs
from fsauc_dist.training.state import TrainingState
from fsauc_dist.training.statistics import Measures, Statistics
from fsauc_dist.training.table_start import TableStart

VERSION = 2
RECORDS: dict[str, tuple[type, str]] = {
    "pilot": (
        Pilot,
        "census measures start validation left_out warnings reads reference strangers digests",
    ),
    "census": (Census, "labels counts unevenness exact"),
    "labels": (Labels, "column negative positive"),
    "measures": (
        Measures,
        "encoding all_dense full folds sample_share reference_rate empty complete gapless bounds",
    ),
    "linear_start": (LinearStart, "problem samples cv_ridge"),
    "table_start": (
        TableStart,
        "rungs centre scale bounds w offset histograms likely mean_weights effective_shares "
        "sampled unseen unseen_scores",
    ),
    "rungs": (Rungs, "encoding ridges signs old"),
    "problem": (Problem, "negative positive numbers sparse_terms chained every_term"),
    "moments": (Moments, "rows squared_weight dense sparse"),
    "dense_moments": (DenseMoments, "weight mean scatter low high binary"),
    "term_sums": (TermSums, "terms sums nonzeros longest_row"),
    "sample": (Sample, "rows weight position split_key priority threshold"),
    "reservoir": (Reservoir, "parts threshold share"),
    "rows": (Rows, "dense sparse"),
    "row_sample": (RowSample, "limit rate chunks priorities offered size"),
    "chunk": (Chunk, "batch positive weight position split_key held_out digests"),
    "statistics": (Statistics, "moments samples digests counts reference strangers filled"),
    "state": (TrainingState, "rounds streams history w evaluations stage_weights statistics"),
    "stream": (StreamState, "stage rows positives iterate class_sums unseen"),
    "iterate": (Iterate, "head tail anchor scalars"),
    "table_stream": (TableState, "stage rows positives terms anchor histograms met"),
}
