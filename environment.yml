# CUDA 12.9, the last toolkit that can target Pascal (P100) and Volta (V100), with a compiler and libraries to match.
# `scripts/build.sh --cuda 12` creates this environment in the cache folder and builds with it.
name: finetune-cuda12
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - libcublas-dev
  - nccl
  - gxx_linux-64=13
  - cmake
  - ninja
  - ccache
  - pkg-config
  - cli11
  - nlohmann_json
  - spdlog
  - catch2
  - onednn=*=omp*
  - libhwy
  - pcre2
  - libutf8proc
  - libcurl
  - openssl
  - libzip
  - zlib
  - libarchive=*=lgpl*
  - yaml
  # Only to fetch Apache Arrow, whose conda package would bring the libraries of three clouds along.
  - pip
