"""What the fuzzers share. A target may raise cotan's own errors; any other exception is a finding.

    python fuzz/onnx_file.py WORK [more folders of seeds] -max_total_time=600

The corpus grows in WORK/corpus. The input behind each kind of foreign exception goes to WORK/findings, and the run
goes on. A crash, a hang or more than 2 GB of memory ends it, with the input in WORK/findings too.
"""

import sys
import traceback
import warnings
from pathlib import Path

import atheris

TESTS = Path(__file__).parents[1] / "tests"
WORK = Path(sys.argv[1])


def fuzz(target, seeds, longest, **options):
    import cotan as ct

    corpus, findings = WORK / "corpus", WORK / "findings"
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed{number}").write_bytes(seed)

    def one_input(data):
        try:
            target(data)
        except ct.Error:
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            found = findings / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not found.exists():
                found.write_bytes(data)
                print(f"FINDING {found}\n{traceback.format_exc(-4)}", flush=True)

    warnings.simplefilter("ignore")
    limits = ["-rss_limit_mb=2048", "-timeout=120", f"-max_len={longest}", f"-artifact_prefix={findings}/"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, "-print_final_stats=1", *sys.argv[2:]], one_input, **options)
    atheris.Fuzz()


def load_bytes(data, suffix):
    """Load a file, and trace its graph, which is where an importer meets most of what is in it."""
    import cotan as ct

    path = WORK / f"model{suffix}"
    path.write_bytes(data)
    model = ct.load(path)
    repr(model)
    return model._definition.general_graph
