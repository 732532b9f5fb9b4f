"""Where frames come from: files, videos, cameras and watched folders."""
