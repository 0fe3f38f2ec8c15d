// Package rollout tests the ways onto real machines: flash, sticks, the installer and network boot.
package rollout
