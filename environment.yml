# For --detector detectron2:CONFIG. detectron2 has no release on PyPI, and is built against conda-forge's PyTorch.
#   micromamba create -y -n cap -f environment.yml
#   micromamba run -n cap python -m pip install .
# pip keeps that PyTorch, since it meets the project's requirement. For a GPU, change cpu* to cuda*.
name: cap
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=*=cpu*
  - pytorch>=2.10
  - torchvision>=0.25
  - setuptools<82 # detectron2's model zoo imports pkg_resources
  - pip
