Collections:
  - Name: RAE
    Paper:
      Title: Real Appearance Modeling for More General Deepfake Detection
    README: configs/README.md
Models:
  - Name: rae_general
    In Collection: RAE
    Config: configs/rae_general_experts.py
    Metadata: {Purpose: "The shipped detector"}
    Weights: mmram://general
    Results:
      - {Task: Deepfake Detection, Dataset: ffpp, Metrics: {Video AUC: 97.5}}
  - Name: rae_general_experts
    In Collection: RAE
    Config: configs/rae_general_experts.py
    Metadata: {Purpose: "The shipped detector, by its config's name"}
    Weights: mmram://general
  - Name: rae_general_first_stage
    In Collection: RAE
    Config: configs/rae_general.py
    Metadata: {Purpose: "The shipped detector's backbone and patch head"}
  - Name: finetune
    In Collection: RAE
    Config: configs/finetune.py
    Metadata: {Purpose: "Fine-tunes a saved model on your own clips"}
  - Name: rae_plus_cpu
    In Collection: RAE
    Config: configs/rae_plus_cpu.py
    Metadata: {Purpose: "A head on a frozen CLIP, for a CPU"}
    Results:
      - {Task: Deepfake Detection, Dataset: ffpp (quick), Metrics: {Video AUC: 89.5}}
      - {Task: Deepfake Detection, Dataset: ffpp-c40 (quick), Metrics: {Video AUC: 61.1}}
      - {Task: Deepfake Detection, Dataset: dfdc-crops (quick), Metrics: {Video AUC: 64.5}}
      - {Task: Deepfake Detection, Dataset: uadfv (quick), Metrics: {Video AUC: 99.0}}
      - {Task: Deepfake Detection, Dataset: lipsync (quick), Metrics: {Video AUC: 66.9}}
      - {Task: Deepfake Detection, Dataset: stylegan2 (quick), Metrics: {Video AUC: 44.8}}
      - {Task: Deepfake Detection, Dataset: t2i (quick), Metrics: {Video AUC: 65.8}}
  - Name: rae_plus_gpu
    In Collection: RAE
    Config: configs/rae_plus_gpu.py
    Metadata: {Purpose: "The shipped recipe for a GPU"}
  - Name: rae_vitb_ffpp
    In Collection: RAE
    Config: configs/rae_vitb_ffpp.py
    Metadata: {Purpose: "The paper's recipe"}
  - Name: rae_vitb_ffpp_literal
    In Collection: RAE
    Config: configs/rae_vitb_ffpp_literal.py
    Metadata: {Purpose: "The paper's text alone"}
  - Name: rae_vitb_ffpp_small_card
    In Collection: RAE
    Config: configs/rae_vitb_ffpp_small_card.py
    Metadata: {Purpose: "The paper's recipe in less memory"}
  - Name: rae_vitti_cpu
    In Collection: RAE
    Config: configs/rae_vitti_cpu.py
    Metadata: {Purpose: "ViT-Tiny, for two cores"}
  - Name: sbi_efficientnet_b4_ffpp
    In Collection: RAE
    Config: configs/sbi_efficientnet_b4_ffpp.py
    Metadata: {Purpose: "The self-blended images baseline"}
  - Name: clip_norms_ffpp
    In Collection: RAE
    Config: configs/baselines/clip_norms_ffpp.py
    Metadata: {Purpose: "CLIP with tuned norms on real deepfakes"}
  - Name: xception_ffpp
    In Collection: RAE
    Config: configs/baselines/xception_ffpp.py
    Metadata: {Purpose: "Xception on real deepfakes"}
  - Name: rae_convnext
    In Collection: RAE
    Config: configs/compose/rae_convnext.py
    Metadata: {Purpose: "RAE on ConvNeXt"}
  - Name: rae_mmpretrain_vit
    In Collection: RAE
    Config: configs/compose/rae_mmpretrain_vit.py
    Metadata: {Purpose: "RAE on mmpretrain's ViT"}
  - Name: resnet18_stock
    In Collection: RAE
    Config: configs/compose/resnet18_stock.py
    Metadata: {Purpose: "A stock mmpretrain classifier"}
  - Name: table1_cross_dataset
    In Collection: RAE
    Config: configs/tables/table1_cross_dataset.py
    Metadata: {Purpose: "Table 1"}
  - Name: table2_in_dataset
    In Collection: RAE
    Config: configs/tables/table2_in_dataset.py
    Metadata: {Purpose: "Table 2"}
  - Name: table3_false_positives
    In Collection: RAE
    Config: configs/tables/table3_false_positives.py
    Metadata: {Purpose: "Table 3"}
  - Name: table4_diffusion
    In Collection: RAE
    Config: configs/tables/table4_diffusion.py
    Metadata: {Purpose: "Table 4"}
  - Name: table5_baseline
    In Collection: RAE
    Config: configs/tables/table5_baseline.py
    Metadata: {Purpose: "Table 5, Baseline"}
  - Name: table5_mtf
    In Collection: RAE
    Config: configs/tables/table5_mtf.py
    Metadata: {Purpose: "Table 5, +MTF"}
  - Name: table5_ram
    In Collection: RAE
    Config: configs/tables/table5_ram.py
    Metadata: {Purpose: "Table 5, +RAM"}
  - Name: table5_small_baseline
    In Collection: RAE
    Config: configs/tables/table5_small_baseline.py
    Metadata: {Purpose: "Table 5, Baseline, for two CPU cores"}
  - Name: table5_small_mtf
    In Collection: RAE
    Config: configs/tables/table5_small_mtf.py
    Metadata: {Purpose: "Table 5, +MTF, for two CPU cores"}
  - Name: table5_structure
    In Collection: RAE
    Config: configs/tables/table5_structure.py
    Metadata: {Purpose: "Table 5, +I_sa"}
