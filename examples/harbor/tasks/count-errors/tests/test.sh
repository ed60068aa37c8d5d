#!/bin/bash
found=$(cat /app/errors.txt)
echo "errors.txt holds '$found'"
if [ "$found" = 2 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
