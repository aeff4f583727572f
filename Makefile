PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: demo test lint site package

demo: .venv/.installed
	"$(BIN)/mrisr" demo

test: .venv/.installed
	"$(BIN)/python" -m pytest -q -n 2 --dist loadgroup

lint: package
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	cd .stage/package && "$(BIN)/mypy" --config-file ../../setup.cfg --cache-dir ../mypy -p mrisr_tf
	cd .stage/package && "$(BIN)/lint-imports" --no-cache --config ../../setup.cfg

# The pages link to files outside docs/, so the site is built from a copy that holds those too.
site: package
	rm -rf .stage/pages && mkdir .stage/pages
	tar -cf - *.md LICENSE docs examples/*.py mrisr_tf/presets/*/README.md | tar -xf - -C .stage/pages
	"$(BIN)/mkdocs" build --strict

# Static analysis does not follow the package map in setup.cfg, so it reads an installed copy.
package: .venv/.installed
	rm -rf .stage/package build
	"$(BIN)/python" -m pip install -q --no-deps --no-compile --target .stage/package .
	rm -rf build

.venv/.installed: pyproject.toml setup.cfg
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install -q -e ".[test,lint,docs]"
	touch $@
