# Not run by the project. From the checkout, with a bundle in ./bundle and NCEDGE_TOKEN set:
#   DOCKERFILE=Dockerfile.x86 docker compose -f deploy/compose.yaml up -d --build
services:
  station:
    build:
      context: ..
      dockerfile: deploy/${DOCKERFILE:-Dockerfile.jetson}
      args: [BASE]
    runtime: nvidia
    # The station exits after a fault that only a new process can mend.
    restart: unless-stopped
    # GigE cameras are found by broadcast, and the allow-list and the certificates need the real addresses.
    network_mode: host
    # To ask whether another user's program is still writing a watched file.
    cap_add: [LEASE]
    # A USB3 Vision camera gets a new device file whenever it is plugged in.
    device_cgroup_rules: ["c 189:* rmw"]
    volumes:
      - ../bundle:/bundle
      - data:/data
      - /dev/bus/usb:/dev/bus/usb
    environment:
      - NVIDIA_VISIBLE_DEVICES=all
      - NCEDGE_TOKEN
      - NCEDGE_MQTT
      - NCEDGE_OPCUA_PASSWORD

volumes:
  data:
