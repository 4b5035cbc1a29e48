# How each baseline's own code names its tensors, in the order of the paper's Table 1.
# renames: regular expressions and their replacements, applied in order to each name.
# unused: the tensors that the released network never reads, or that ours works out itself.
# width: the tensor, by our name, that is as long as the network is wide.

bmnet:
  network: BMNet
  renames:
    '^CG0': 'stem'
    '^CG1': 'head'
    '^CG2': 'reverse_stem'
    '^CG3': 'reverse_head'
    '^condition\.convpre': 'colours.encoder.0.0'
    '^condition\.conv1': 'colours.encoder.0.1'
    '^condition\.conv2': 'colours.encoder.1.1'
    '^condition\.conv3': 'colours.encoder.2.1'
    '^condition\.down(\d)': 'colours.encoder.\1.0'
    '^condition\.Global': 'colours.context'
    '^condition\.context_g': 'colours.middle'
    '^condition\.merge1': 'colours.decoder.1'
    '^condition\.merge2': 'colours.decoder.0'
    '^condition\.context1': 'colours.decoder.1.3'
    '^condition\.context2': 'colours.decoder.0.3'
    '^condition\.conv_last': 'colours.head'
    '^operations\.(\d+)\.shadowpre': 'guides.\1'
    '^operations\.(\d+)\.shadowpro\.process': 'guides.\1.2'
    '^operations\.(\d+)\.shadowpro\.Attention\.0': 'guides.\1.3'
    '^operations\.(\d+)\.s1': 'couplings.\1.from_first'
    '^operations\.(\d+)\.s2': 'couplings.\1.from_second'
    'down1': 'down.0'
    'down2': 'down.1'
    'op1': 'scales.0'
    'op2': 'scales.1'
    'op3': 'scales.2'
    'conv_?1': 'first'
    'conv_?2': 'second'
    'conv_?3': 'fuse'
    'conv_mul': 'factor'
    'conv_add': 'offset'
    'conv_du': 'gate'
    'process': 'body'
    'identity': 'skip'

shadowformer:
  network: ShadowFormer
  width: stem.bias
  unused: '.*\.relative_position_index'
  renames:
    <<: &uformer
      '^input_proj\.proj\.0': 'stem'
      '^output_proj\.proj\.0': 'head'
      '^(en|de)coderlayer_(\d)\.blocks': '\1coder.\2'
      '^conv\.blocks': 'middle'
      '^dowsample_(\d)\.conv\.0': 'down.\1'
      '^upsample_(\d)\.deconv\.0': 'up.\1'
      'attn\.qkv\.to_q': 'attention.query'
      'attn\.qkv\.to_kv': 'attention.key_value'
      'attn\.proj': 'attention.project'
    'attn\.relative_position_bias_table': 'attention.position_bias'
    'norm1': 'attention_norm'
    'norm2': 'feed_forward_norm'
    'CAB\.body': 'channel_attention.body'
    'CAB\.CA\.conv_du': 'channel_attention.gate'
    'mlp\.linear1\.0': 'expand'
    'mlp\.dwconv\.0': 'local'
    'mlp\.linear2\.0': 'project'

shadowdiffusion:
  network: ShadowDiffusion
  width: denoiser.encoder.0.bias
  unused: '(betas|\w*alphas_cumprod\w*|posterior_\w+)$'
  renames:
    '^denoise_fn': 'denoiser'
    'noise_level_mlp\.1': 'time.0'
    'noise_level_mlp\.3': 'time.2'
    'mid\.0\.attn\.out': 'attention.project'
    'mid\.0\.attn': 'attention'
    'downs\.(\d+)(\.conv)?': 'encoder.\1'
    'mid\.': 'middle.'
    'ups\.(\d+)\.conv': 'decoder.\1.1'
    'ups\.': 'decoder.'
    'res_block\.block1': 'first'
    'res_block\.block2': 'second'
    'res_block\.noise_func\.noise_func\.0': 'time'
    'res_block\.res_conv': 'skip'
    'final_conv': 'noise_head'
    'block\.0': '0'
    'block\.3': '2'
    'mask_tail\.fcn': 'mask_head'

inpaint4shadow:
  network: Inpaint4Shadow
  width: hole_encoder.0.bias
  unused: 'branch_up\.(middle|decoder)|(fuse|kernel)_256'
  renames:
    '^branch_up\.encoder0\.0': 'shadow_encoder.0'
    '^branch_up\.encoder1\.0': 'shadow_encoder.2'
    '^branch_up\.encoder2\.0': 'shadow_encoder.4'
    '^branch_down\.encoder0\.0': 'hole_encoder.0'
    '^branch_down\.encoder1\.0': 'hole_encoder.2'
    '^branch_down\.encoder2\.0': 'hole_encoder.4'
    '^branch_down\.middle\.(\d)\.conv_block': 'middle.\1'
    '^branch_down\.decoder_2\.0': 'head'
    '^branch_down\.decoder_0\.0': 'decoder.0'
    '^branch_down\.decoder_1\.0': 'decoder.2'
    '^kernel_64': 'gate'
    '^fuse_64': 'fuse'

homoformer:
  network: HomoFormer
  width: stem.bias
  renames:
    <<: *uformer
    'norm2': 'attention_norm'
    'norm1': 'feed_forward_norm'
    'Pmodule\.linear1': 'feed_forward.expand'
    'Pmodule\.dwconv': 'feed_forward.local'
    'Pmodule\.linear2\.0': 'feed_forward.project'
