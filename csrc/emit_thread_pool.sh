#!/usr/bin/env bash
# Translates the thread pool to the LLVM IR that Python runs, without what would tie it to one processor.
set -euo pipefail
cd "$(dirname "$0")/src"
ir=$("${CLANG:-clang}" -Os -fPIC -fno-discard-value-names -fno-strict-aliasing -S -emit-llvm -o - thread_pool.c)
{
  echo "; Generated from csrc/src/thread_pool.c by csrc/emit_thread_pool.sh. Do not edit."
  echo "; sha256 $(cat thread_pool.h thread_pool.c | sha256sum | cut -d' ' -f1)"
  sed -E '/^(;|!|source_filename|target|attributes)/d; s/ #[0-9]+//; s/, ![a-z.]+ ![0-9]+//g; s/ +; preds.*//' <<<"$ir" | cat -s
} >../../sdtvm/runtime/thread_pool.ll
