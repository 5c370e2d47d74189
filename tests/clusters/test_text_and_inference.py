"""The text and batch inference suites, with files as users save them."""

import gzip
import io
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from builders import IS_OLD_RAY, write_files

from perf_tests import test_batch_inference, test_text
from pytest_raytrain import RaytrainError
from pytest_raytrain.storage.session import open_storage
from pytest_raytrain.workloads import InferenceCase, LanguageModelCase, TextCase, count_tokens
from pytest_raytrain.workloads.text import cases, documents
from pytest_raytrain.workloads.text.language_model import LanguageModel
from pytest_raytrain.workloads.text.tokens import Packer

TEXTS = ["Crème brûlée, twice.", "東京 is far", "one more document"]
LINES = [
    json.dumps({"text": text, "meta": meta}) for text, meta in zip(TEXTS, (1, "a", []), strict=True)
]
CLEAN = "\n".join([*LINES, ""]).encode()


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


SAVED = {
    "clean": {"a.jsonl": CLEAN},
    "on Windows": {"A.JSONL": b"\xef\xbb\xbf" + "\r\n".join(LINES).encode()},
    "with gaps": {"a.ndjson": CLEAN.replace(b"\n", b'\n\n{"text": null}\n'), "b.jsonl": b""},
    "packed": {"x/a.json.gz": gzip.compress(CLEAN), "info.json": b"[1]", "._a.jsonl": b"?"},
    "as Parquet": {"a.parquet": parquet(id=[1, 2, 3], text=TEXTS), "_SUCCESS": b"", "a.json": b"1"},
    "as zstd": {"a.jsonl.zstd": pa.compress(CLEAN, "zstd", asbytes=True)},
    "as xz": {"a.jsonl.xz": lzma.compress(CLEAN)},
    "as an array": {"a.json": json.dumps([{"text": text} for text in TEXTS], indent=2).encode()},
    "with a NaN": {"a.jsonl": CLEAN.replace(b'"meta": 1', b'"meta": NaN')},
    "with side files": {"attributes/a.jsonl": b'{"id": 1}', "documents/a.jsonl": CLEAN},
}


def test_documents_give_the_same_tokens_however_they_were_saved(ray_cluster, tmp_path, subtests):
    packer = Packer("", 4)
    expected = packer.pack(packer.tokenise(pa.table({"text": TEXTS})))["tokens"].tolist()
    assert (len(expected), expected[1][1]) == (3, packer.vocabulary_size - 1)
    for name, files in SAVED.items():
        with subtests.test(name):
            found = documents.existing(None, str(write_files(tmp_path / name, files)), 8, "text")
            texts = found.dataset(1)
            if IS_OLD_RAY and name == "as Parquet":
                # It splits even so small a file, and each block is packed by itself.
                texts = texts.repartition(1)
            rows = packer.sequences(texts).take_all()
            assert [row["tokens"].tolist() for row in rows] == expected


def test_every_document_of_a_mixed_corpus_is_read(ray_cluster, tmp_path):
    files = {
        "corpus/a.json": CLEAN,
        "corpus/b.jsonl": b'{"text": "cut here \\ud83d"}',
        "corpus/c.parquet": parquet(text=["from Parquet"]),
        "elsewhere/a.jsonl": b'{"text": "linked"}\n' * 300,
    }
    corpus = write_files(tmp_path, files) / "corpus"
    (corpus / "books").symlink_to(tmp_path / "elsewhere")
    found = documents.existing(None, str(corpus), 8, "text")
    texts = [row["text"] for row in found.dataset(sum(found.sizes.values())).take_all()]
    assert sorted(texts) == sorted([*TEXTS, "cut here ?", "from Parquet", *["linked"] * 300])


@pytest.mark.parametrize(
    ("names", "read", "passed_over"),
    [
        ("test-0 test-1 train-0", "train-0", "2 files of a held-out split (test-0.jsonl, test-1"),
        ("books val/a", "books", "1 file of a held-out split (val/a.jsonl)"),
        ("test-0 test-1 test-2", "test-0 test-1", "1 file beyond files=2 (test-2.jsonl)"),
        ("rejected train-0", "rejected train-0", ""),
    ],
)
def test_the_files_that_are_passed_over_are_named(tmp_path, caplog, names, read, passed_over):
    write_files(tmp_path, {f"{name}.jsonl": CLEAN for name in names.split()})
    found = documents.existing(None, str(tmp_path), 2, "text")
    assert list(found.sizes) == [f"{tmp_path}/{name}.jsonl" for name in read.split()]
    assert (passed_over in caplog.text, bool(caplog.text)) == (True, bool(passed_over))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": b"words"}, r"no documents .* 1 file in neither Parquet nor JSON \(a\.txt\)"),
        ({"a.jsonl": CLEAN.decode().encode("utf-16")}, r"Line 1 of .*a\.jsonl .* is not UTF-8"),
        ({"a.jsonl": CLEAN + b'\n{"text": "cu\n' + CLEAN}, r"Line 5 of .*a\.jsonl cannot be read"),
        ({"a.jsonl": b'{"text": "cu\n' + CLEAN}, r"Line 1 of .*a\.jsonl cannot be read"),
        ({"a.json": b'[\n{"text": "a"},\n{"text": a}\n]'}, r"Line 3 of .*a\.json cannot be read"),
        ({"a.jsonl.xz": lzma.compress(CLEAN)[:-30]}, r"a\.jsonl\.xz cannot be read as JSON"),
        ({"a.jsonl.gz": CLEAN}, r"a\.jsonl\.gz cannot be read as JSON"),
        (
            {"b.jsonl": b'{"body": "a"}'},
            r"without text in a column 'text' \(b\.jsonl.*text_column=",
        ),
        ({"a.parquet": parquet(text=[1])}, "without text in a column 'text'"),
        ({"a.parquet": b"PAR1"}, "cannot be read as Parquet"),
    ],
)
def test_files_without_documents_are_named(tmp_path, files, message):
    with pytest.raises(RaytrainError, match=message):
        documents.existing(None, str(write_files(tmp_path, files)), 8, "text")


def test_a_damaged_record_that_only_a_task_reaches_has_its_file_and_line(ray_cluster, tmp_path):
    write_files(tmp_path, {"a.jsonl": CLEAN * 100 + b'{"text": "cu'})
    found = documents.existing(None, str(tmp_path), 8, "text")
    with pytest.raises(Exception, match=r"Line 301 of .*a\.jsonl cannot be read as JSON"):
        found.dataset(1).take_all()


def test_generated_documents_are_the_same_in_both_forms_and_serve_as_your_own(
    ray_cluster, s3_store
):
    forms = [TextCase(source=source, files=1) for source in ("parquet", "jsonl")]
    digests = {case.token_digest(s3_store) for case in forms}
    (path,) = documents.generated(s3_store, "jsonl", 1).sizes
    assert {TextCase(documents=f"s3://{path}").token_digest(s3_store)} == digests


@pytest.mark.parametrize("scale", ["small", "standard", "full"])
def test_every_case_has_an_id_of_its_own_that_holds_no_path(scale):
    own = {"documents": "/home/mine", "tokeniser": "/home/mine", "model": "/home/mine"}
    for suite in (test_text.INGEST, test_text.TRAINING, test_batch_inference.SUITE):
        for overrides in ({}, own):
            ids = list(map(str, suite.cases(scale, overrides)))
            assert (len(set(ids)), "mine" in "".join(ids)) == (len(ids), False)


def test_only_a_case_that_names_a_model_needs_transformers(monkeypatch):
    monkeypatch.setattr(cases, "find_spec", lambda _: None)
    assert LanguageModelCase().unavailable() is None
    assert "gpt2 needs Transformers" in LanguageModelCase(model="gpt2").unavailable()


def test_the_built_in_model_does_not_see_the_tokens_that_it_predicts():
    task = LanguageModel(documents=None, packer=Packer("", 8), sequences=1, width=32, layers=2)
    model, tokens = task.model(torch.device("cpu")), task.mock_batch(1)["tokens"]
    other = torch.cat([tokens[:, :5], (tokens[:, 5:] + 1) % 4096], dim=1)
    assert torch.isclose(model(tokens), model(other)).all(dim=2)[0].tolist() == [1] * 5 + [0] * 3


@pytest.fixture
def pretrained(tmp_path):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, ".": 1, "is": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=".").save_pretrained(
        tmp_path
    )
    config = transformers.GPT2Config(vocab_size=3, n_positions=8, n_embd=8, n_layer=1, n_head=1)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    return str(tmp_path)


@pytest.mark.throughput(max_rounds=2)
def test_a_model_of_your_own_trains_with_its_tokeniser(
    throughput, make_trainer, s3_store, pretrained
):
    sizes = {"files": 1, "workers": 1, "epochs": 3, "round_steps": 2, "batch_size": 4}
    with pytest.raises(
        RaytrainError, match="max_position_embeddings of 8, and the tokens need 128"
    ):
        LanguageModelCase(model=pretrained, **sizes).prepare(s3_store, make_trainer)
    with pytest.raises(RaytrainError, match="Transformers cannot load no/such as an AutoTokenizer"):
        TextCase(tokeniser="no/such", files=1).token_digest(s3_store)
    make = LanguageModelCase(model=pretrained, length=8, **sizes).prepare(s3_store, make_trainer)
    assert throughput.fit(make, count_tokens, unit="tokens").rows == 2 * 2 * 4 * 8


def test_inference_writes_every_row_once_and_scores_it_by_its_image(ray_mock_gpu_cluster):
    with open_storage("moto", None) as storage:
        corpus = storage.stage_images(None, 5)
        job = InferenceCase(batch_size=3, actors=2).prepare(corpus, ray_mock_gpu_cluster)
        job.run(12)
        written = job.written()[0].to_pydict()
    assert written["id"] == list(range(12))
    assert written["score"][5:] == pytest.approx(written["score"][:7], rel=1e-3)
    assert len({round(score, 4) for score in written["score"][:5]}) == 5
