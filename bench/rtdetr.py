"""RT-DETR from `transformers`, with random weights, in the sizes of one of our architectures."""

from transformers import RTDetrConfig, RTDetrForObjectDetection, TimmBackboneConfig


def build_rtdetr(architecture, classes=1):
    config = RTDetrConfig(
        backbone_config=TimmBackboneConfig(backbone=architecture.backbone, out_indices=[2, 3, 4]),
        encoder_hidden_dim=architecture.width,
        d_model=architecture.width,
        decoder_in_channels=[architecture.width] * 3,
        encoder_attention_heads=architecture.heads,
        decoder_attention_heads=architecture.heads,
        encoder_ffn_dim=architecture.feedforward_width,
        decoder_ffn_dim=architecture.feedforward_width,
        hidden_expansion=architecture.fusion_width / architecture.width,
        decoder_layers=architecture.decoder_layers,
        num_queries=architecture.queries,
        num_labels=classes,
        freeze_backbone_batch_norms=False,
    )
    return RTDetrForObjectDetection(config).eval()
