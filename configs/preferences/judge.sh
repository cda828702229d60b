#!/bin/sh
# Prints 1 for an answer that is one sentence of 3 to 12 words with the row's word in it, and otherwise 0.
# Each line that it reads is like {"prompt":[...],"word":"lamp","completion":"The lamp is lit."}
while IFS= read -r line; do
  word=${line#*'"word":"'}
  word=${word%%'"'*}
  answer=${line#*'"completion":"'}
  answer=${answer%'"}'}
  if printf '%s\n' "$answer" | grep -E "^[A-Z][A-Za-z']*(,? [A-Za-z']+){2,11}\.\$" | grep -qiw "$word"; then
    echo 1
  else
    echo 0
  fi
done
