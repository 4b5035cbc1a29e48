# Each target sets up .venv when needed. PYTHON=path uses an existing environment instead.
EXP ?= full
NODES ?= 1
GPUS ?= 4

ifeq ($(origin PYTHON),undefined)
PYTHON := .venv/bin/python
READY := .venv/.ready
endif

# Values reach the shell quoted and unexpanded. ARGS alone is split into words, as on a command line.
quote = '$(subst ','\'',$(value $(1)))'
option = $(if $(value $(2)),$(1)=$(call quote,$(2)))
tool = PYTHONPATH="$$PWD/src$${PYTHONPATH:+:$$PYTHONPATH}" exec $(call quote,PYTHON)
pacsrnet = @$(tool) -m pacsrnet
run = $(call option,--data,DATA) $(call option,--recipe,RECIPE) $(ARGS)
unexport DATA EXP RECIPE PARTITION ARGS

.PHONY: help setup train ablate sweep baselines status submit demo bench test test-slow lint

help: ## Show this list
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

setup: $(READY) ## Only set up .venv

.venv/.ready: requirements.txt pyproject.toml
	@echo "Setting up .venv. This takes a few minutes, once."
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet -r requirements.txt
	@touch $@

train: $(READY) ## Train: EXP=full [DATA=dir] [RECIPE=name] [ARGS="key=value ..."]
	$(pacsrnet) train $(call quote,EXP) $(run)

ablate: $(READY) ## Train every ablation and compare: [DATA=dir] [RECIPE=name] [ARGS=...] [SEEDS=3]
	$(pacsrnet) ablate $(call option,--base,EXP) $(call option,--seeds,SEEDS) $(run)

sweep: $(READY) ## Train a grid and compare: ARGS="EXP[,EXP...] [key=a,b ...]" [DATA=dir] [RECIPE=name] [SEEDS=1]
	$(pacsrnet) sweep $(if $(filter command,$(origin EXP)),$(call quote,EXP)) $(call option,--seeds,SEEDS) $(run)

baselines: $(READY) ## Train the five baselines and our two models, for Table 1: [DATA=dir] [RECIPE=name] [SEEDS=1]
	$(pacsrnet) baselines $(call option,--seeds,SEEDS) $(run)

status: $(READY) ## Show where every run stands: [ARGS=dir]
	$(pacsrnet) status $(ARGS)

submit: $(READY) ## Queue on SLURM: EXP=full|ablate|sweep|baselines [the same] [NODES=1] [GPUS=4] [TIME=24:00:00] [PARTITION=p]
	$(pacsrnet) submit $(call quote,EXP) $(call option,--seeds,SEEDS) $(call option,--nodes,NODES) \
		$(call option,--gpus,GPUS) $(call option,--time,TIME) $(call option,--partition,PARTITION) $(run)

demo: $(READY) ## Serve the web page on 127.0.0.1
	$(pacsrnet) demo $(ARGS)

bench: $(READY) ## Time the networks, the loader and the evaluator
	$(pacsrnet) bench $(ARGS)

test: $(READY) ## Run the quick tests
	@$(tool) -m pytest -n 2 --dist worksteal $(ARGS)

test-slow: $(READY) ## Run the tests of DDP, SLURM, the browser, LaTeX, the wheel and the segmenter
	@$(tool) -m pytest --slow -m slow -n 2 --dist loadfile $(ARGS)

lint: $(READY) ## Check style, types and the direction of imports
	@$(tool) -m ruff check .
	@$(tool) -m ruff format --check .
	@$(tool) -m mypy
	@$(tool) -c "from importlinter.cli import lint_imports_command as lint; lint()"
