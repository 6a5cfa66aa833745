"""Writes the dashboards: python deploy/grafana/generate.py [FOLDER]"""

import json
import sys
from pathlib import Path

import agents
import itself
import spend
from grafana_foundation_sdk.cog.encoder import JSONEncoder

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "dashboards"
for board in (spend.BOARD, agents.BOARD, itself.BOARD):
    text = json.dumps(board, cls=JSONEncoder, indent=2, sort_keys=True)
    (folder / f"{board.uid}.json").write_text(text + "\n")
