// Package dist tests what 'make dist' and 'make install' give a user.
package dist
