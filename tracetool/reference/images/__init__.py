"""Images, samplers and texel buffers, by Vulkan's chapters "Images" and "Sampling". docs/images.md states the model."""
