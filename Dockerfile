FROM python:3.12-slim AS build
RUN python -m venv /opt/tonari
COPY . /source
# pip compiles the search kernel with the ziglang wheel, so the image needs no compiler.
RUN /opt/tonari/bin/pip install --no-cache-dir "/source[all]"

FROM python:3.12-slim
COPY --from=build /opt/tonari /opt/tonari
# The user has no home, where an index from a bucket would otherwise be kept.
RUN install -d -o 10001 -g 10001 /cache
ENV PATH=/opt/tonari/bin:$PATH TONARI_CACHE=/cache
USER 10001:10001
EXPOSE 50051
ENTRYPOINT ["tonari"]
CMD ["--help"]
