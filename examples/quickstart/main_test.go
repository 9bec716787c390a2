package main

func Example() {
	main()
	// Output:
	// m6g.2xlarge $0.1232/h for 15 pods
}
