// Package apps tests what applications need of a cluster: volumes, addresses, policies, metrics and registries.
package apps
