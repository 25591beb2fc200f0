#version 450
layout(binding = 0) buffer B { uint b; };
void main() { b += 3; }
