# Convolutions and dense layers in int8 with channel scales, and all between them in float.
defaults: [int8, _self_]

products_only: true
