// Package builder tests real builds that boot nothing. It needs the build tag "integration".
package builder
