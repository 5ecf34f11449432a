"""Real sentence embeddings: lines of three libraries' manuals, through all-MiniLM-L6-v2."""

import ast
import re
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
_MOST = 3_000


def sentences(package):
    """Return whole sentences of prose from a package's docstrings."""
    found = set()
    for path in Path(find_spec(package).origin).parent.rglob("*.py"):
        if "tests" in path.parts:
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                text = " ".join((ast.get_docstring(node) or "").split())
                found.update(re.findall(r"(?:^|(?<=\. ))[A-Z][\w ,'-]{40,160}\.", text))
    return np.random.default_rng(0).permutation(sorted(found))[:_MOST].tolist()


def embed(texts):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    rows = []
    for each in tokenizer.encode_batch(texts):
        ids = np.array([each.ids[: sum(each.attention_mask)]])  # without padding
        inputs = {"input_ids": ids, "attention_mask": 1 + 0 * ids, "token_type_ids": 0 * ids}
        rows.append(model.run(None, inputs)[0][0].mean(axis=0))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def embeddings(package):
    """Embed a package's sentences, once."""
    kept = Path(tempfile.gettempdir()) / f"bochner-sentences-{package}.npy"
    if not kept.exists():
        np.save(kept, embed(sentences(package)))
    return np.load(kept)
