# The default on fewer patches, on DINOv2's blocks 7 and 4 and without the fine branch, for the Orin Nano class.
encoders:
  vit: facebook/dinov2-small
  cnn: timm/resnet18.a1_in1k
patches: 256
background: 0.33
branches:
  pc: {kind: memory, encoder: vit, depths: [0.6], dimensions: 96, top: 0.008}
  pc-mid: {kind: memory, encoder: vit, depths: [0.33], dimensions: 96, top: 0.008, weight: 0.9}
  pc-cnn: {kind: memory, encoder: cnn, depths: [0.5, 0.75], dimensions: 96, top: 0.008, weight: 0.85}
  set-cnn: {kind: set, encoder: cnn, depths: [0.5, 0.75], pooling: max}
  colour: {kind: colour, depths: [0.6], weight: 0.65}
  taught: {kind: taught}
int8: true
choose_branches: true
set_aside: true
level_light: true
require_part: true
sharpen_map: true
fusion: {p: 6, quantile: 0.95, median: 0.8}
product_distance: 0.09
