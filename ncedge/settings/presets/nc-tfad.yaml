# NC-TFAD with its published settings, which are the defaults of the kind `collapse`.
encoders:
  vit: facebook/dino-vits8
size: [224, 224]
branches:
  nc: {kind: collapse, encoder: vit}
region_filter: {high: 0.7, low: 0.2, keep: 4, attenuation: 0.2}
max_products: 1
