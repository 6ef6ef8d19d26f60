"""How often command inference is right and wrong: python benchmarks/inference.py CALLS.jsonl

Each line holds a set of commands, and calls to them with the command's name removed:

    {"commands": {NAME: {PARAMETER: {"type", "required", "enum"?}}}, "calls": [{"arguments", "expected"}]}
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from cellhost import CallError, CellSpec, CommandSpec, ParameterSpec
from cellhost.calls.inference import cellhost_infer_command
from cellhost.schema.commands import cellhost_build_schema

JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object")


def command_spec(name: str, parameters: dict[str, dict[str, object]]) -> CommandSpec:
    specs = []
    for parameter, facts in parameters.items():
        schema = {"type": facts["type"]} if facts["type"] in JSON_TYPES else {}
        schema |= {"enum": facts["enum"]} if "enum" in facts else {}
        specs.append(ParameterSpec(parameter, schema, required=bool(facts["required"])))
    return CommandSpec(name, schema=cellhost_build_schema(CommandSpec(name, parameters=tuple(specs))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    outcomes: Counter[str] = Counter(right=0, wrong=0)
    for line in parser.parse_args().file.read_text("utf-8").splitlines():
        case = json.loads(line)
        spec = CellSpec("cell", "Cell", commands=tuple(command_spec(*item) for item in case["commands"].items()))
        for call in case["calls"]:
            try:
                outcomes[
                    "right"
                    if cellhost_infer_command(spec, call["arguments"], "command") == call["expected"]
                    else "wrong"
                ] += 1
            except CallError as refusal:
                outcomes[f"refused as {refusal.error_type}"] += 1
    for outcome, count in outcomes.items():
        print(f"{count / outcomes.total():7.2%}  {count:5} of {outcomes.total()}  {outcome}")


if __name__ == "__main__":
    main()
