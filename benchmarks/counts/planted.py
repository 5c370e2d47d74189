"""What each test's two variants change, and the places that a right failure may name.

They were written without a look at the code that counts, so do not edit one to make it pass.
"""

import ast
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Planted:
    module: str
    test: str
    mistake: str
    refactoring: str
    names: str
    """The operators, functions, classes and torch operations at fault, with spaces between."""
    statements: tuple[str, ...] = ()
    """Parts of the lines at fault, besides all lines of the named functions and classes."""

    def places(self) -> list[str]:
        lines = [f"{self.module}.py:{number}" for number in self._line_numbers()]
        return [*self.names.split(), *lines]

    def place_named_in(self, failure: str) -> str | None:
        # An underscore may adjoin a name, as in aten._softmax and test_models.py.
        whole = r"(?<![A-Za-z0-9]){}(?![A-Za-z0-9])".format
        named = (place for place in self.places() if re.search(whole(re.escape(place)), failure))
        return next(named, None)

    def _line_numbers(self) -> list[int]:
        source = Path(__file__).with_name(f"{self.module}.py").read_text()
        numbers = []
        for statement in self.statements:
            lines = enumerate(source.splitlines(), start=1)
            (number,) = (number for number, line in lines if statement in line)
            numbers.append(number)
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name in self.names.split():
                numbers += range(node.lineno, (node.end_lineno or node.lineno) + 1)
        return numbers


PLANTED = [
    Planted(
        module="pipelines",
        test="test_sales",
        mistake="A read from S3 loses its projection",
        refactoring="`select_columns` replaces `columns=`",
        names="ReadParquet ReadFiles ReadFilesParquetV2",
        statements=("ray.data.read_parquet(",),
    ),
    Planted(
        module="pipelines",
        test="test_events",
        mistake="A filter comes after the costly map",
        refactoring="A map is renamed and rewritten",
        names="featurise keep_clicks",
        statements=("events.map_batches(step",),
    ),
    Planted(
        module="pipelines",
        test="test_pictures",
        mistake="A stream carries floats in place of bytes",
        refactoring="One map becomes two",
        names="augment",
        statements=("pictures.map_batches(change",),
    ),
    Planted(
        module="pipelines",
        test="test_sensors",
        mistake="A lost `materialize` runs a pipeline twice",
        refactoring="The write moves into a function, and comes first",
        names="calibrate",
        statements=(
            "map_batches(calibrate",
            "readings.iter_batches(",
            "readings.write_parquet(str(tmp_path))",
        ),
    ),
    Planted(
        module="pipelines",
        test="test_shelves",
        mistake="A map downloads a file for each row, and not for each batch",
        refactoring="A function becomes a method",
        names="attach_names download_names",
        statements=("map_batches(attach_names",),
    ),
    Planted(
        module="pipelines",
        test="test_crawl",
        mistake="A wide column goes through a sort",
        refactoring="A map and a sort change places",
        names="rate_pages Sort SortMap SortReduce",
        statements=("map_batches(rate_pages", 'rated.sort("quality")'),
    ),
    Planted(
        module="models",
        test="test_language",
        mistake="Attention is written by hand",
        refactoring="The heads are split in another way",
        names="SelfAttention bmm matmul softmax",
    ),
    Planted(
        module="models",
        test="test_transfer",
        mistake="A backbone is no longer frozen",
        refactoring="Functions replace the modules for ReLU and pooling",
        names="Backbone Conv2d convolution_backward threshold_backward "
        "max_pool2d_with_indices_backward",
    ),
    Planted(
        module="models",
        test="test_sentences",
        mistake="Sentences are padded to the limit, and not to the longest",
        refactoring="`einsum` replaces a product and a sum",
        names="pad_sentences SentenceEncoder Linear GELU addmm gelu",
    ),
    Planted(
        module="models",
        test="test_speech",
        mistake="Distances are computed by broadcasting",
        refactoring="`topk` replaces `argmin`",
        names="Codebook sub pow",
    ),
    Planted(
        module="models",
        test="test_products",
        mistake="An actor computes in float32 in place of bfloat16",
        refactoring="`inference_mode` replaces `no_grad`",
        names="Embedder Tower Linear ReLU addmm relu",
    ),
    Planted(
        module="models",
        test="test_ranker",
        mistake="A train worker's loss loops over the rows, in many tiny operations",
        refactoring="The loss is logged at every step",
        names="RankingLoss rsub clamp",
    ),
]
