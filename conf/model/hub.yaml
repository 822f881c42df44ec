# Fine-tune a model of the Hugging Face hub, or a folder of one, given as model.name.
# Unlike other models, this one is not built from the shape of the data alone.
_target_: runner.experiment.model.builder
_hub_: true
name: ???
revision: null
lora: 0
freeze: false
