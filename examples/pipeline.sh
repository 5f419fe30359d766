#!/bin/sh
# Double each number on standard input, with a graph that sits in a Unix pipeline: seq 5 | sh pipeline.sh
set -eu
export TFSH_SESSION="pipeline-$$"

tfsh start "$(dirname "$0")/pipeline.pbtxt"
trap 'tfsh stop' EXIT

# The graph moves elements from queue 0 to queue 1 until queue 0 is closed and empty.
job=$(tfsh run ^double --repeat forever --background)
tfsh dequeue 1 --follow --raw &

tfsh enqueue 0 --lines --close
tfsh wait "$job"
tfsh queue close 1
wait
