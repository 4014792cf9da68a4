#!/usr/bin/env bash
# Translates the C code that Python runs to LLVM IR, without what would tie it to one processor.
set -euo pipefail
cd "$(dirname "$0")/src"
for name in thread_pool native_call; do
  ir=$("${CLANG:-clang}" -Os -fPIC -fno-discard-value-names -fno-strict-aliasing -S -emit-llvm -o - $name.c)
  {
    echo "; Generated from csrc/src/$name.c by csrc/emit_ir.sh. Do not edit."
    echo "; sha256 $(cat $name.[ch] | sha256sum | cut -d' ' -f1)"
    sed -E '/^(;|!|source_filename|target|attributes)/d; s/ #[0-9]+//; s/, ![a-z.]+ ![0-9]+//g; s/ +; preds.*//' <<<"$ir" | cat -s
  } >../../sdtvm/runtime/$name.ll
done
