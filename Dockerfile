# The `mrisr` command as a BIDS App. docs/studies.md shows how to build and run it.
FROM python:3.11-slim AS wheel
WORKDIR /source
COPY LICENSE README.md pyproject.toml setup.cfg ./
COPY data_pipeline data_pipeline
COPY export export
COPY mrisr_tf mrisr_tf
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheels .

FROM python:3.11-slim
COPY --from=wheel /wheels /wheels
RUN pip install --no-cache-dir /wheels/*.whl
# The container may run as any user, whose home directory need not exist. Apptainer mounts the
# host's, whose Python packages must not shadow these.
ENV KERAS_HOME=/tmp/keras MPLCONFIGDIR=/tmp/matplotlib PYTHONNOUSERSITE=1
USER 65534
ENTRYPOINT ["mrisr", "upscale"]
CMD ["--help"]
