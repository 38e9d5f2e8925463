"""Every operator of the graph, in files by subject and in one namespace: `operators.add`.

An operator is a function on tensors, mostly topi's, and a kind that tells fusion how it reads its
inputs. Its attributes are explicit: a front end resolves defaults, negative axes and padding modes.
"""

# ruff: noqa: F403
from te.graph.operators.activations import *
from te.graph.operators.arithmetic import *
from te.graph.operators.attention import *
from te.graph.operators.blocked import *
from te.graph.operators.convolution import *
from te.graph.operators.determinant import *
from te.graph.operators.gradients import *
from te.graph.operators.indexing import *
from te.graph.operators.normalization import *
from te.graph.operators.pooling import *
from te.graph.operators.products import *
from te.graph.operators.quantization import *
from te.graph.operators.recurrent import *
from te.graph.operators.reductions import *
from te.graph.operators.resampling import *
from te.graph.operators.scatter_mean import *
from te.graph.operators.selection import *
from te.graph.operators.sequences import *
from te.graph.operators.shapes import *
