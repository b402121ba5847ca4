"""Small models of torchvision, timm, transformers and diffusers become one engine that gives their results."""

import diffusers
import timm
import torch
import transformers
from pytorch_case import DEVICE, Case
from torch.utils._pytree import tree_leaves
from torchvision import models

import convtune

BLOCKS = {"layers_per_block": 1, "norm_num_groups": 4, "block_out_channels": (8, 16)}


def random(*shape):
    return torch.randn(shape, device=DEVICE)


def lifelike(model):
    """Without the defaults, under which norms and layer scales do next to nothing."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and tensor.squeeze().dim() <= 1:
            tensor.normal_(0, 0.2) if name.endswith(("bias", "mean")) else tensor.uniform_(0.5, 1)
    return model.to(DEVICE).eval()


class Models(Case):
    def optimized(self, model, *args, **kwargs):
        fast = convtune.optimize(model, args, db=None, tune=False, example_kwargs=kwargs, verbose=False)
        self.assertEqual(list(map(str, fast.report.operators)), [])
        self.assertEqual([part.refusal for part in fast.report.parts], [None])
        ours, theirs = fast(*args, **kwargs), model(*args, **kwargs)
        self.assertIs(type(ours), type(theirs))
        for got, wanted in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
            self.assertLess((got - wanted).norm(), 1e-4 * wanted.norm())
            self.assertEqual(got.stride(), wanted.stride())
        return fast

    def test_torchvision(self):
        shuffled = models.ShuffleNetV2([2, 1, 1], [8, 20, 36, 44, 16], 5)
        shifted = models.SwinTransformer([2, 2], 8, [2, 1], [2, 2], [3, 3], num_classes=5)
        for model in (shuffled, shifted):
            with self.subTest(type(model).__name__):
                self.optimized(lifelike(model), random(2, 3, 20, 20))

    def test_timm(self):
        for name in ("test_efficientnet_gn", "test_nfnet", "test_convnext", "test_vit"):
            with self.subTest(name):
                model = timm.create_model(name, num_classes=5, **({"img_size": 32} if "vit" in name else {}))
                self.optimized(lifelike(model), random(2, 3, 32, 32))

    def test_transformers(self):
        sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        ids, mask = torch.randint(50, (2, 7), device=DEVICE), torch.ones(2, 7, dtype=torch.int64, device=DEVICE)
        mask[1, 5:] = 0
        bert = transformers.BertModel(transformers.BertConfig(**sizes, intermediate_size=24))
        self.optimized(lifelike(bert), input_ids=ids, attention_mask=mask)
        llama = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(**sizes, intermediate_size=24, num_key_value_heads=1)
        )
        self.optimized(lifelike(llama), ids, attention_mask=mask, use_cache=False)

    def test_diffusers_in_a_pipeline(self):
        down, up = ("CrossAttnDownBlock2D", "DownBlock2D"), ("UpBlock2D", "CrossAttnUpBlock2D")
        unet = diffusers.UNet2DConditionModel(
            8, down_block_types=down, up_block_types=up, cross_attention_dim=8, attention_head_dim=2, **BLOCKS
        )
        vae = diffusers.AutoencoderKL(3, 3, ("DownEncoderBlock2D",) * 2, ("UpDecoderBlock2D",) * 2, **BLOCKS)
        scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
        pipe = diffusers.StableDiffusionPipeline(
            lifelike(vae), None, None, lifelike(unet), scheduler, None, None, None, False
        )
        pipe.set_progress_bar_config(disable=True)
        prompts = {"prompt_embeds": random(1, 5, 8), "negative_prompt_embeds": random(1, 5, 8)}

        def generated():
            generator = torch.Generator(DEVICE).manual_seed(1)
            return pipe(
                **prompts, height=16, width=16, num_inference_steps=2, generator=generator, output_type="pt"
            ).images

        wanted, timestep = generated(), torch.tensor(9, device=DEVICE)
        pipe.unet = self.optimized(unet, random(2, 4, 8, 8), timestep, encoder_hidden_states=random(2, 5, 8))
        pipe.vae.decode = self.optimized(vae.decode, random(1, 4, 8, 8))
        torch.testing.assert_close(generated(), wanted, atol=1e-3, rtol=0)
        for fast in (pipe.unet, pipe.vae.decode):
            # The pipeline's return_dict=False is traced, and then runs on the engine that exists.
            self.assertEqual((len(fast._variants.all), len(fast._variants.pool.outcomes)), (2, 1))
            self.assertTrue(all(map(convtune.parking.is_parked, fast._variants.all[0].plan.constants.own.values())))
