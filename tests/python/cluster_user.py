"""What the tests of shards and of Slurm share."""

import json
import subprocess

from convtune import locations

# The quickest kernels to compile.
QUICK = ["--family=depthwise", "--plain", "--jobs=1"]
OFFLINE = [*QUICK, "--offline", "--topk=1"]


def write_workload(path, channels):
    """Depthwise layers whose work is proportional to their channels. Returns their names."""
    path.write_text("name,N,C,H,W,F,K,S,P,G\n" + "".join(f"c{c},1,{c},8,8,{c},3,1,1,{c}\n" for c in channels))
    return {f"c{c}" for c in channels}


def run(*arguments, code=0):
    done = subprocess.run([locations.program(), *arguments], capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stderr
    return done


def printed(*arguments):
    return json.loads(run(arguments[0], "--json", *arguments[1:]).stdout)


def layers_of(winners):
    return {layer for winner in winners for layer in winner["layers"]}
