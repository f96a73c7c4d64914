FROM python:3.11-slim

# An arbitrary user id, as OpenShift assigns, is in group 0. Kubernetes needs a numeric USER for runAsNonRoot.
RUN useradd --create-home --uid 1000 qdepot && install --directory --owner qdepot /opt/qdepot \
    && install --directory --owner qdepot --group 0 --mode 775 /data
USER 1000
ENV PATH=/opt/qdepot/bin:$PATH

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY migrations /src/migrations
COPY service /src/service
RUN python -m venv /opt/qdepot && pip install --no-cache-dir --constraint /src/constraints.txt /src

# Kernels are compiled ahead for any x86-64 or Arm processor, since the image runs on other machines than this.
ENV NUMBA_CPU_NAME=generic
RUN python -c "from qdepot.training import warm_up; list(warm_up.compile_kernels())"

WORKDIR /data
VOLUME /data
ENV QDEPOT_HOST=0.0.0.0 QDEPOT_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import urllib.request; from qdepot.settings import Settings; urllib.request.urlopen('http://127.0.0.1:%s/readyz' % Settings().port)"]
CMD ["qdepot", "serve"]
