// Package hardware boots images on the kinds of machine that people own: arm64, and x86 servers with their devices.
package hardware
