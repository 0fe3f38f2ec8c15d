// Package lab tests labs and pools through the command line, each on a host of its own.
package lab
