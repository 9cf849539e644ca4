# All that Lockstep needs to build, run and be tested, with no root. docs/clusters.md has the steps.
name: lockstep
channels:
  - conda-forge
  - nodefaults
dependencies:
  # To build and run. For GPUs, ask for pytorch-gpu in place of pytorch-cpu.
  - cxx-compiler
  - cmake>=3.22
  - ninja
  - ccache
  - pytorch-cpu>=2.14
  - openmpi=5
  - hdf5=*=nompi*
  - libboost-devel
  - libutf8proc
  - onednn
  - libzip
  - nlohmann_json
  - xxhash
  - yaml-cpp
  - zlib
  # For Parquet, and for images. libvips does not bring the headers that it needs.
  - libparquet
  - libvips
  - expat
  - glib
  - pkg-config
  # For the tests.
  - git
  - gtest
  - python=3.13
  - anndata
  - h5py
  - numpy
  - pandas
  - pillow
  - pip
  - pyarrow
  - pytest
  - pytest-timeout
  - python-xxhash
  - pyyaml
  - safetensors
  - scikit-learn
  - scipy
  - setuptools>=77
  - transformers>=5
  # Their conda builds hold LibTorch back to an older version.
  - pip:
      - datasets
      - peft
      - tensorboard
      - torch-geometric
      - wandb
