// Garbage, goroutines and panics. Judging adds faults, growing stacks, reflection and the callers' names.
package main

import (
	"fmt"
	"os"
	"reflect"
	"runtime"
)

type node struct{ left, right *node }

func tree(depth int) *node {
	if depth == 0 {
		return nil
	}
	return &node{tree(depth - 1), tree(depth - 1)}
}

func (n *node) size() int {
	if n == nil {
		return 1
	}
	return n.left.size() + n.right.size()
}

func failure(work func()) {
	defer func() { fmt.Println(recover()) }()
	work()
}

func main() {
	sizes := make(chan int)
	for i := 0; i < 20; i++ {
		go func(i int) { sizes <- tree(12 + i%3).size() }(i)
	}
	sum := 0
	for i := 0; i < 20; i++ {
		sum += <-sizes
	}
	failure(func() { panic(sum) })
	if os.Args[1] != "judge" {
		return
	}
	failure(func() { tree(0).left.size() })
	var long *node
	for i := 0; i < 100000; i++ {
		long = &node{left: long}
	}
	runtime.GC()
	fmt.Println(reflect.ValueOf(long.size).Call(nil)[0])
	failure(func() {
		callers := make([]uintptr, 9)
		frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers)])
		for frame, more := frames.Next(); more; frame, more = frames.Next() {
			fmt.Println(frame.Function, frame.Line)
		}
	})
}
