FROM python:3.13-slim

WORKDIR /build
COPY requirements/runtime.txt .
RUN pip install --no-cache-dir --requirement runtime.txt
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN pip install --no-cache-dir --no-deps . && useradd --create-home tailrace

USER tailrace
WORKDIR /home/tailrace
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
ENTRYPOINT ["tailrace"]
CMD ["serve", "--host", "0.0.0.0"]
