// Package routes tests imgbuild-routes against the kernel, in a network namespace.
package routes
