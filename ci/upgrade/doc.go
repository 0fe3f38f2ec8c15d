// Package upgrade tests releases, rollouts on simulated nodes, and upgrades and rollbacks on VMs.
package upgrade
