"""The paper's own questions: is the graph learnt, does its shape appear, and is that shape used?"""
