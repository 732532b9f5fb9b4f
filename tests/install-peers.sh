#!/usr/bin/env bash
# Installs the programs that the station's tests talk to, where they are missing. Without one, its tests are skipped.
# Most come from apt, which may ask for your password. mediamtx comes from conda-forge, into the folder $1.
set -u
export PATH="$PATH:/usr/sbin:$1/bin"

missing() { for name; do type "$name" >/dev/null 2>&1 || echo "$name"; done; }

from_apt="mosquitto mbpoll chromium ffmpeg arv-fake-gv-camera-0.8 ip"
packages=$(missing $from_apt | sed 's/^arv-.*/aravis-tools/; s/^ip$/iproute2/')
if [ -n "$packages" ] && [ -z "$(missing apt-get)" ]; then
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  echo "Installing the tests' peers:" $packages
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
fi
for conda in micromamba mamba conda; do
  if [ -n "$(missing mediamtx)" ] && [ -z "$(missing $conda)" ]; then
    $conda create -y -q -p "$1" -c conda-forge mediamtx
  fi
done

left=$(missing $from_apt mediamtx)
[ -z "$left" ] && exit
echo "Not installed, so their tests are skipped:" $left "(this takes apt, and micromamba or conda for mediamtx)" >&2
exit 1
