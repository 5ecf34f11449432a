"""The scoreboard: `python -m benchmarks [--quick]` reruns every benchmark, one after another."""

import subprocess
import sys
from pathlib import Path

failed = []
for script in sorted(Path(__file__).parent.glob("[a-z]*.py")):
    if 'if __name__ == "__main__":' in script.read_text(encoding="utf-8"):
        print(f"\n## python -m benchmarks.{script.stem}", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{script.stem}", *sys.argv[1:]]
        if subprocess.run(command, cwd=script.parents[1]).returncode:
            failed.append(script.stem)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
