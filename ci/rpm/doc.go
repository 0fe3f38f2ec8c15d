// Package rpm tests the Fedora and CentOS Stream bases as far as a machine without their repositories can.
package rpm
