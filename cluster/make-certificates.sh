#!/usr/bin/env bash
# Usage: make-certificates.sh FOLDER
# A private authority and one certificate, for mutual TLS between a Dask cluster's members.
set -euo pipefail
mkdir -p "${1:?Give a folder}"
cd "$1"
umask 077
key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 90)
openssl req -x509 "${key[@]}" -subj /CN=fsauc-ca -keyout ca.key -out ca.crt \
  -addext keyUsage=critical,keyCertSign
openssl req -x509 "${key[@]}" -subj /CN=fsauc -keyout tls.key -out tls.crt \
  -CA ca.crt -CAkey ca.key -addext basicConstraints=critical,CA:FALSE
rm ca.key  # Nobody can now sign another member.
