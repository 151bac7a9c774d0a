# Everything to build and test without Debian or root:
#   conda env create -f environment.yml && conda activate resampler-oracle && ./dev test
name: resampler-oracle
channels: [conda-forge]
dependencies:
  - gxx >=16
  - cmake >=4.4
  - ninja
  - libboost-devel
  - cli11
  - fmt
  - libhwy
  - minizip
  - zlib
  - nlohmann_json
  - rapidcheck
  - gtest
  - nodejs
  - python >=3.11
  - pip
