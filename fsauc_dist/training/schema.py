"""The checkpoint format: each record's stored name, and those of its fields in their order.

Classes and their fields may be renamed freely. A change to these names needs a new version.
"""

from fsauc_dist.core.kernel import Iterate
from fsauc_dist.core.moments import DenseMoments, Moments
from fsauc_dist.core.problem import Problem
from fsauc_dist.core.rows import Rows
from fsauc_dist.core.sample import Sample
from fsauc_dist.core.solver import StreamState
from fsauc_dist.core.term_sums import TermSums
from fsauc_dist.data.census import Census
from fsauc_dist.data.labels import Labels
from fsauc_dist.training.pilot import Pilot
from fsauc_dist.training.state import TrainingState
from fsauc_dist.training.statistics import Measures

VERSION = 2
RECORDS: dict[str, tuple[type, str]] = {
    "pilot": (
        Pilot,
        "census measures problem cv_ridge digests samples validation left_out warnings reads",
    ),
    "census": (Census, "labels counts unevenness"),
    "labels": (Labels, "column negative positive"),
    "measures": (Measures, "encoding all_dense full folds sample_share"),
    "problem": (Problem, "negative positive numbers sparse_terms chained"),
    "moments": (Moments, "rows squared_weight dense sparse"),
    "dense_moments": (DenseMoments, "weight mean scatter low high binary"),
    "term_sums": (TermSums, "terms sums nonzeros longest_row"),
    "sample": (Sample, "rows weight position split_key priority threshold"),
    "rows": (Rows, "dense sparse"),
    "state": (TrainingState, "rounds streams history w evaluations"),
    "stream": (StreamState, "stage rows positives iterate"),
    "iterate": (Iterate, "head tail anchor scalars"),
}
