# Outlast with one workspace. The context is a clone of this repository, with the workspace in it:
#   docker build -f deploy/Dockerfile --build-arg WORKSPACE=my-shop .
FROM python:3.12-slim

ARG EXTRAS=temporal,otel,rag
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY src /src/src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[$EXTRAS]" \
    && useradd --create-home outlast

ARG WORKSPACE=examples/support
COPY $WORKSPACE /workspace
USER outlast
WORKDIR /workspace
ENV OUTLAST_DATA_DIR=/home/outlast/data
EXPOSE 4242
CMD ["outlast", "serve", "--host", "0.0.0.0"]
